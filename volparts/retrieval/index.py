"""The shape index: k-d trees over parts and pairs of parts propose objects, which are then matched as wholes."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.spatial import KDTree

from volparts.common.devices import torch_defaults
from volparts.common.errors import VolpartsError
from volparts.geometry import Camera
from volparts.retrieval.objects import Described, Objects, describe, objects_of
from volparts.scene import Scene
from volparts.vocabulary import Vocabulary, definitions_of, parse_vocabulary

MOST_PARTS = 6  # of an object that count, the most probable first
NEIGHBOURS = 100  # proposed for each part, or pair of parts, of a query
# Costs, beside those of differences, which grow as log(1 + errors squared).
OTHER_VOLUME = 2.0
INVENTED = 8.0  # the cost of a part of the query that a candidate lacks
HIDDEN = 0.8  # and of the reverse, which a photo often causes
LIKELY = 0.05  # the probability from which a runner-up's volume is searched too


class Hit(NamedTuple):
    cost: float  # 0 for the same shape
    file: str  # as it was given
    path: str  # where the photo was
    object: int  # its number in that photo
    scene: Scene  # with that object's parts only
    pairs: list[tuple[int, int]]  # the id of a part of the query, and the place in `scene.parts` of its match


@dataclass
class ShapeIndex:
    photos: list[dict[str, Any]] = field(default_factory=list)  # file, path, key, made_from, and the camera's fields
    photo_of: Int[np.ndarray, "objects 2"] = field(
        default_factory=lambda: np.zeros((0, 2), np.int64)
    )  # and its number there
    objects: Objects = field(default_factory=lambda: objects_of(Scene([], Camera.default((1, 1)), {})))
    volumes: dict[str, Any] = field(default_factory=dict)  # definitions

    def __len__(self) -> int:
        return len(self.photo_of)

    @torch_defaults()
    def added(self, scenes: Iterable[tuple[Scene, str]]) -> "ShapeIndex":
        """Add these scenes, each with its photo's path. A photo that is already there is replaced."""
        photos = list(self.photos)
        volumes = dict(self.volumes)
        places = [self.photo_of]
        tables = [self.objects]
        known = {photo["key"]: number for number, photo in enumerate(photos)}
        count = len(self)
        replaced = set()
        known_paths = {
            photo["path"]: number for number, photo in enumerate(photos)
        }  # keys change when both move together
        for key, (scene, path) in {
            scene.path_digest or path: (scene.conformed().named(), path) for scene, path in scenes
        }.items():
            for name, definition in definitions_of(scene.used_volumes).items():
                if _geometry(volumes.setdefault(name, definition)) != _geometry(definition):
                    raise VolpartsError(f"{scene.file or path}: its {name} is another shape than the index's {name}")
            number = known.get(key, known_paths.get(path, len(photos)))
            replaced.add(number)
            camera = vars(scene.camera) | {"K": scene.camera.K.tolist()}
            photos[number : number + 1] = [
                {"file": scene.file or path, "path": path, "key": key, "made_from": scene.made_from, **camera}
            ]
            table = objects_of(scene)
            numbers, owner = np.unique(table.owner, return_inverse=True)
            tables.append(table._replace(owner=owner + count))
            places.append(np.stack([np.full_like(numbers, number), numbers], 1))
            count += len(numbers)
        photo_of = np.concatenate(places)
        objects = Objects(*map(np.concatenate, zip(*tables, strict=True)))
        kept = ~np.isin(photo_of[:, 0], list(replaced)) | (np.arange(count) >= len(self))
        return ShapeIndex(photos, photo_of, objects, volumes)._with_objects(kept)

    def of_photos(self, kept: Sequence[bool]) -> "ShapeIndex":
        """Leave out the photos that are not `kept`."""
        flags = np.array(kept, bool)
        index = self._with_objects(flags[self.photo_of[:, 0]])
        photo_of = np.c_[flags.cumsum()[index.photo_of[:, 0]] - 1, index.photo_of[:, 1]]
        return replace(index, photos=list(itertools.compress(self.photos, kept)), photo_of=photo_of)

    def _with_objects(self, kept: Bool[np.ndarray, " objects"]) -> "ShapeIndex":
        objects = self.objects.select(kept[self.objects.owner])
        return replace(
            self, photo_of=self.photo_of[kept], objects=objects._replace(owner=kept.cumsum()[objects.owner] - 1)
        )

    @torch_defaults()
    def search(self, scene: Scene, top: int = 10, object: int | None = None) -> list[Hit]:
        """Search for one of a scene's objects; by default, that with the most parts."""
        scene = scene.conformed().named()  # a match compares the parts' names, which approximate ones do not claim
        if not scene.parts or not len(self):
            return []
        number = chosen_object(scene, object)
        parts = [part for part in scene.parts if part.object == number][:MOST_PARTS]
        query = describe(objects_of(replace(scene, parts=parts)))
        readings = [{**dict(part.runners_up), part.volume: part.probability} for part in parts]
        candidates = self._candidates(
            query,
            [[n for n, p in reading.items() if p >= min(LIKELY, max(reading.values()))] for reading in readings],
            top,
        )
        costs, ways = self._costs(query, readings, candidates)
        return [
            self._hit(
                int(candidates[rank]),
                float(costs[rank]),
                [(part.id, slot) for part, slot in zip(parts, ways[rank].tolist(), strict=True) if slot >= 0],
            )
            for rank in np.argsort(costs, kind="stable")[:top]
        ]

    def _candidates(self, query: Described, names: list[list[str]], top: int) -> Int[np.ndarray, " c"]:
        probes: list[tuple[tuple[str, ...], np.ndarray]] = [
            ((name,), query.parts[a]) for a, choices in enumerate(names) for name in choices
        ]
        for a, b in itertools.combinations(range(len(names)), 2):
            vector = np.concatenate([query.parts[a], query.parts[b], query.pairs(np.array(a), np.array(b))])
            probes += [(key, vector) for key in itertools.product(names[a], names[b])]
        found = [np.arange(min(top, len(self)))]  # so that there are always enough
        for key, vector in probes:
            tree, owners = self._tree(key)
            found.append(
                owners[tree.query(vector, range(1, min(max(NEIGHBOURS, top), len(owners)) + 1))[1]]
                if len(owners)
                else owners
            )
        return np.unique(np.concatenate(found))

    def _tree(self, names: tuple[str, ...]) -> tuple[KDTree, Int[np.ndarray, " n"]]:
        """Return the k-d tree of the parts, or the ordered pairs within an object, that have these volumes.

        Built on first use.
        """
        if names not in self._trees:
            members = self._members
            slots = np.array(list(itertools.permutations(range(members.shape[1]), len(names)))).reshape(-1, len(names))
            fits = [(members >= 0) & (self.objects.volume == name)[members] for name in names]
            owners, slot = np.all([fit[:, slots[:, i]] for i, fit in enumerate(fits)], 0).nonzero()
            rows = members[owners[:, None], slots[slot]].T
            described = self._described
            vectors = [*described.parts[rows], *([described.pairs(*rows)] if len(names) == 2 else [])]
            self._trees[names] = KDTree(np.concatenate(vectors, 1)), owners
        return self._trees[names]

    def _costs(
        self, query: Described, readings: list[dict[str, float]], candidates: Int[np.ndarray, " c"]
    ) -> tuple[Float[np.ndarray, " c"], Int[np.ndarray, "c parts"]]:
        """Return the cost of the best way to pair the query's parts with each candidate's, and that way.

        Slot -1 is no match.
        """
        members = self._members[candidates]
        count = len(readings)
        members = members[:, : (members >= 0).sum(1).max()]
        slots = members.shape[1]
        names = self.objects.volume[members]
        invented = [
            INVENTED * min(sum(reading.values()), 1) for reading in readings
        ]  # a doubtful part may well be no part
        unary = np.zeros((len(members), count, slots + 1))
        for a, chances in enumerate(readings):
            doubt = np.select(
                [names == n for n in chances],
                [np.log(max(chances.values()) / max(p, 1e-9)) for p in chances.values()],
                OTHER_VOLUME,
            )
            gaps = _mismatch(self._described.parts[members] - query.parts[a])
            unary[:, a, :-1] = np.where(members >= 0, doubt.clip(0, OTHER_VOLUME) + gaps - invented[a] - HIDDEN, np.inf)
        ways = _assignments(count, slots)
        totals = sum(unary[:, a, ways[:, a]] for a in range(count))
        relations = self._described.pairs(*np.broadcast_arrays(members[:, :, None], members[:, None]))
        # Each further part brings one part's worth of relations, however many pairs that makes.
        share = 2 / (ways >= 0).sum(1).clip(2)
        for a, b in itertools.combinations(range(count), 2):
            gaps = _mismatch(relations - query.pairs(np.array(a), np.array(b)))
            totals = totals + share * np.pad(gaps, ((0, 0), (0, 1), (0, 1)))[:, ways[:, a], ways[:, b]]
        return np.min(totals, 1) + sum(invented) + HIDDEN * (members >= 0).sum(1), ways[np.argmin(totals, 1)]

    def _hit(self, owner: int, cost: float, pairs: list[tuple[int, int]]) -> Hit:
        photo = self.photos[self.photo_of[owner, 0]]
        rows = slice(*self.objects.owner.searchsorted([owner, owner + 1]))
        camera = Camera.parse(photo["K"], photo["distortion"], photo["size"], photo.get("lens", "standard"))
        scene = Scene(self.objects.select(rows).parts(), camera, self._vocabulary, photo["file"])
        return Hit(max(cost, 0), photo["file"], photo["path"], int(self.photo_of[owner, 1]), scene, pairs)

    @cached_property
    def _members(self) -> Int[np.ndarray, "objects slots"]:
        """The rows of each object's parts, padded with -1."""
        counts = np.bincount(self.objects.owner)
        slots = np.arange(min(counts.max(), MOST_PARTS))
        return np.where(slots < counts[:, None], (counts.cumsum() - counts)[:, None] + slots, -1)

    @cached_property
    def _described(self) -> Described:
        return describe(self.objects)

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        return parse_vocabulary(self.volumes)

    @cached_property
    def _trees(self) -> dict[tuple[str, ...], tuple[KDTree, Int[np.ndarray, " n"]]]:
        return {}


def chosen_object(scene: Scene, wanted: int | None) -> int:
    numbers = [part.object for part in scene.parts]
    if wanted is not None and wanted not in numbers:
        raise VolpartsError(f"object must be one of the photo's objects, {sorted(set(numbers))}, not {wanted}")
    return max(numbers, key=numbers.count) if wanted is None else wanted


@cache
def _assignments(parts: int, slots: int) -> Int[np.ndarray, "ways parts"]:
    """List every way to give parts different slots, or none."""
    ways = np.array(list(itertools.product(range(-1, slots), repeat=parts)))
    ordered = np.sort(ways, 1)
    return ways[((ordered[:, 1:] != ordered[:, :-1]) | (ordered[:, 1:] < 0)).all(1)]


def _geometry(definition: dict[str, Any]) -> tuple[Any, Any]:
    return definition["section"], definition.get("profile", "straight")


def _mismatch(differences: Float[np.ndarray, "*b n"]) -> Float[np.ndarray, "*b"]:
    return np.log1p(differences**2).sum(-1)
