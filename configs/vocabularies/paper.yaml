# The five volumes of Sala and Dickinson. The format is in docs/vocabulary.md.
cuboid:
  section: square
  size: {x: [0.04, 1], y: [0.04, 1], z: [0.04, 1]}
  usual: {x: [0.15, 1], y: [0.15, 1], z: [0.15, 1]}
  surfaces: [right, back, left, front, bottom, top]
  weight: 1.5

cylinder:
  section: circle
  size: {x: 1, y: x, z: [0.06, 24]}
  usual: {z: [0.3, 4]}
  weight: 1.2

tapered_cylinder:
  section: circle
  size: {x: 1, y: x, z: [0.3, 8]}
  taper: [0.15, 0.8] # the gap above 0 leaves each shape one name
  usual: {z: [0.45, 2.6], taper: [0.15, 0.6]}
  surfaces: [side, wide_end, narrow_end]

ellipsoid:
  section: circle
  profile: round
  size: {x: [0.35, 1], y: [0.35, 1], z: [0.35, 1]}
  usual: {x: [0.55, 1], y: [0.55, 1], z: [0.55, 1]}
  surfaces: [skin]

bent_ellipsoid:
  section: circle
  profile: round
  size: {x: [0.15, 0.34], y: x, z: 1}
  bend: [0.7, 2.3]
  surfaces: [skin]
  weight: 0.7
