# The three volumes that every physics engine has.
cuboid:
  section: square
  size: {x: [0.15, 1], y: [0.15, 1], z: [0.15, 1]}
  surfaces: [right, back, left, front, bottom, top]

cylinder:
  section: circle
  size: {x: 1, y: x, z: [0.3, 4]}

ellipsoid:
  section: circle
  profile: round
  size: {x: [0.55, 1], y: [0.55, 1], z: [0.55, 1]}
  surfaces: [skin]
