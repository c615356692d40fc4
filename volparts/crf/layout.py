"""The columns of each feature vector, by the group that an ablation can leave out."""

from collections.abc import Collection

Layout = tuple[tuple[str, int], ...]

CLIQUE_LAYOUTS: dict[int, Layout] = {  # by order
    1: (("boundaries", 8), ("complexity", 4), ("regions", 7), ("normals", 4), ("surfaces", 6), ("traits", 5)),
    2: (("boundaries", 3), ("alignment", 2), ("boundaries", 2), ("alignment", 2), ("regions", 2), ("normals", 3)),
    3: (("alignment", 2),),
}
OUTLINE_LAYOUT: Layout = (
    ("boundaries", 4),
    ("regions", 1),
    ("boundaries", 2),
    ("regions", 3),
    ("complexity", 1),
    ("camera", 1),
    ("traits", 5),
)
_MISFIT: Layout = (("distances", 1), ("normals", 1), ("distances", 1))
LABEL_LAYOUT: Layout = (("distances", 7), *_MISFIT, *_MISFIT, ("distances", 2), ("missing", 4))
RIVAL_COLUMNS = (0, 10, 11)  # of a label's: distance, and blended misfit in outline and in normals


def columns(layout: Layout, without: Collection[str] = ()) -> list[int]:
    groups = [group for group, width in layout for _ in range(width)]
    return [index for index, group in enumerate(groups) if group not in without]
