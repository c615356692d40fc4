"""All of a photo's parts, its ground and its lens as one problem of the Levenberg-Marquardt solver.

A node is a part or a ground. Its evidence fixes it in the units of its photo's survey. The depth cue errs alike over
a whole object, so each object also has a shift: a scaling about the camera, which its evidence does not see.
"""

from collections.abc import Sequence
from copy import copy
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from volparts.common.host import starts, to_device
from volparts.common.tensors import cat, select, where
from volparts.fitting.levenberg_marquardt import NUDGE, Linearised, Quadratic, damped_step, nudges, solve
from volparts.fitting.steps import (
    DISTANCE,
    FOCAL,
    PARAMETERS,
    ROTATION,
    ShapeSpace,
    free_unknowns,
    shape_space,
    shortened,
    stepped,
)
from volparts.geometry import Primitives
from volparts.placement.hypotheses import Constraints
from volparts.placement.table import PartTable

SHIFT = PARAMETERS  # a node's unknowns are those of steps.py, and then its object's shift
DAMPING = 3.0
LONGEST_STEP = 0.3
TURN_PRECISION = 50.0  # a step seldom turns a part further than this allows, even where nothing would notice
VAGUE = 0.1  # the precision of an unknown that nothing bounds


class Evidence(Protocol):
    """What the photo says of some nodes, each by itself."""

    def match(self, primitives: Primitives, log_zoom: Float[Tensor, " n"]) -> Any:
        """Find any correspondences."""

    def linearise(
        self, primitives: Primitives, log_zoom: Float[Tensor, " n"], matches: Any, jacobian: bool
    ) -> Linearised:
        """The Jacobian may leave out the last unknowns."""

    def constrain(self, primitives: Primitives) -> Primitives:
        """Return the nearest shapes that are allowed."""

    def two_sided(self) -> "Evidence":
        """Leave out what a part must reach but may go past, since that does not say where the part ends."""


class Nodes(NamedTuple):
    """Nodes of one kind, as they begin."""

    table: PartTable
    evidence: Evidence | None
    free: Bool[np.ndarray, "#n FOCAL"]  # which of its own unknowns each may change


class State(NamedTuple):
    primitives: Primitives  # in the units of their surveys
    log_shift: Float[Tensor, " nodes"]  # the same throughout an object
    log_zoom: Float[Tensor, " photos"]  # of the focal length, over that for which the evidence was made

    @property
    def shifted(self) -> Primitives:
        """The nodes where they stand in the scene."""
        return self.primitives.scaled(self.log_shift.exp())


class Term(NamedTuple):
    """Residuals, each row of which depends on q nodes."""

    nodes: Int[Tensor, "r q"]
    linearised: Linearised


class Belief(NamedTuple):
    """A Gaussian over each photo's unknowns."""

    change: Float[Tensor, "photos size"]  # from the present state to its mean
    covariance: Float[Tensor, "photos size size"]
    free: Bool[Tensor, "nodes SHIFT+1"]


class SceneProblem:
    def __init__(
        self,
        groups: Sequence[Nodes],
        shift_spreads: Float[np.ndarray, " nodes"],
        focal_spreads: Float[np.ndarray, " photos"],
    ) -> None:
        """The spreads are those of logarithms, and 0 for what is known."""
        self.groups = groups
        self.table = PartTable.cat([group.table for group in groups])
        self.hypotheses: Sequence[Constraints] = ()
        self.photos = len(focal_spreads)
        self.shapes: ShapeSpace = self.table.volumes.table(shape_space)
        firsts = starts([group.table.photo for group in groups])
        self.spans = [slice(*firsts[number : number + 2]) for number in range(len(groups))]

        photo = self.table.photo
        device = self.table.device
        first_of_object = self.table.first_of_object()
        free = np.concatenate([np.broadcast_to(group.free, (len(group.table.photo), FOCAL)) for group in groups])
        columns, self.size = _columns(photo, first_of_object, np.asarray(free.any(1)))
        self.photo = to_device(photo, device)
        self.columns = to_device(columns, device)
        self.rows = to_device(columns + self.size * photo[:, None], device)
        self.free = to_device(np.c_[free, focal_spreads[photo] > 0, shift_spreads > 0], device)
        self.nudges = to_device(nudges(PARAMETERS), device)
        self.every_node = torch.arange(len(photo), device=device)[:, None]

        # The nodes that share a lens or a shift each carry a share of its prior.
        priors = np.zeros((len(photo), SHIFT + 1, 2))
        priors[:, FOCAL, 0] = _precision_roots(focal_spreads)[photo] / np.sqrt(np.bincount(photo)[photo])
        priors[:, SHIFT, 1] = _precision_roots(shift_spreads) / np.sqrt(np.bincount(first_of_object)[first_of_object])
        self.priors = to_device(priors, device)
        turns = np.zeros((self.photos, self.size))
        turns[photo[:, None], columns[:, ROTATION]] = TURN_PRECISION
        self.turn_precision = to_device(turns, device)

    def expand(self, state: State) -> Quadratic:
        self.matches = self._match(state)
        return self._summed(self._terms(state, jacobian=True))

    def cost(self, state: State) -> Float[Tensor, " photos"]:
        return self._cost(self._terms(state, jacobian=False))

    def stepped(self, state: State, change: Float[Tensor, "photos size"]) -> State:
        by_node = change.flatten()[self.rows] * self.free
        log_zoom, log_shift = by_node[:, FOCAL:].clamp(-LONGEST_STEP, LONGEST_STEP).unbind(1)
        own = torch.cat([shortened(by_node[:, :FOCAL], LONGEST_STEP), log_zoom[:, None]], 1)
        moved = stepped(select(state.primitives, np.s_[:, None]), own[:, None], self.shapes.free)
        pieces = [select(moved, (span, 0)) for span in self.spans]
        allowed = [
            group.evidence.constrain(piece) if group.evidence else piece
            for group, piece in zip(self.groups, pieces, strict=True)
        ]
        log_zoom = change[:, 0].clamp(-LONGEST_STEP, LONGEST_STEP)
        return State(cat(allowed), state.log_shift + log_shift, state.log_zoom + log_zoom)

    def choose(self, better: Bool[Tensor, " photos"], new: State, old: State) -> State:
        primitives, log_shift = where(
            better[self.photo], (new.primitives, new.log_shift), (old.primitives, old.log_shift)
        )
        return State(primitives, log_shift, new.log_zoom.where(better, old.log_zoom))

    def belief(self, state: State, held: Bool[np.ndarray, " nodes"]) -> Belief:
        """Say what the evidence alone makes of the unknowns, if the `held` nodes may only shift."""
        alone = copy(self)
        alone.groups = [group._replace(evidence=group.evidence and group.evidence.two_sided()) for group in self.groups]
        alone.hypotheses = ()
        alone.free = self.free & to_device(~held[:, None] | (np.arange(SHIFT + 1) >= FOCAL), self.free.device)
        model = alone.expand(state)
        return Belief(damped_step(model.hessian, model.gradient, DAMPING)[..., 0], self._inverse(model), alone.free)

    def spreads(self, model: Quadratic) -> tuple[Float[Tensor, " photos"], Float[Tensor, " nodes"]]:
        """Say how far each log focal length may be out at an optimum, and each node's log distance."""
        covariance = self._inverse(model)
        # A node's log distance in the scene is the sum of two unknowns: its own, and its object's shift.
        summands = to_device([DISTANCE, SHIFT], covariance.device)
        rows = self.rows[:, summands]
        columns = self.columns[:, summands]
        free = self.free[:, summands]
        both = covariance.flatten(0, 1)[rows[..., None], columns[:, None]] * (free[..., None] & free[:, None])
        return covariance[:, 0, 0].abs().sqrt(), both.sum((1, 2)).abs().sqrt()

    def misses_and_spreads(
        self, hypotheses: Constraints, state: State, belief: Belief
    ) -> tuple[Float[Tensor, "r m"], Float[Tensor, "r m"]]:
        """Say how far some hypotheses would be from holding, and how uncertain that is. Both count in tolerances."""
        (term,) = self._between([hypotheses], state, jacobian=True)
        rows, columns, jacobian = self._scattered(_restricted(term, belief.free))
        misses = term.linearised.residuals + (belief.change.flatten()[rows, None] * jacobian).sum(1)
        variances = (belief.covariance.flatten(0, 1)[rows[..., None], columns[:, None]] @ jacobian * jacobian).sum(1)
        return misses.abs(), variances.abs().sqrt()

    def follow(self, state: State, evidence: Sequence[Evidence | None]) -> State:
        """Find where an optimum goes, to first order, as each group's evidence becomes this. It has gradients."""
        with torch.no_grad():
            self.matches = self._match(state)
            terms = self._terms(state, jacobian=True)
        after = self._evidence(state, evidence, jacobian=False)
        changes = [new.linearised.residuals - old.linearised.residuals for new, old in zip(after, terms, strict=False)]
        changes += [0 * term.linearised.residuals for term in terms[len(after) :]]
        free = free_unknowns(state.primitives, self.shapes.limits, SHIFT + 1)
        model = self._summed([_restricted(term, free) for term in terms], changes)
        return self.stepped(state, damped_step(model.hessian, model.gradient, DAMPING)[..., 0])

    def _inverse(self, model: Quadratic) -> Float[Tensor, "photos size size"]:
        identity = torch.eye(self.size, device=model.hessian.device)
        return solve(model.hessian + VAGUE * identity, identity.expand_as(model.hessian))

    def _match(self, state: State) -> list[Any]:
        log_zoom = state.log_zoom[self.photo]
        return [
            group.evidence and group.evidence.match(select(state.primitives, span), log_zoom[span])
            for group, span in zip(self.groups, self.spans, strict=True)
        ]

    def _terms(self, state: State, jacobian: bool) -> list[Term]:
        evidence = self._evidence(state, [group.evidence for group in self.groups], jacobian)
        return [*evidence, self._prior(state), *self._between(self.hypotheses, state, jacobian)]

    def _evidence(self, state: State, evidence: Sequence[Evidence | None], jacobian: bool) -> list[Term]:
        log_zoom = state.log_zoom[self.photo]
        return [
            Term(self.every_node[span], own.linearise(select(state.primitives, span), log_zoom[span], found, jacobian))
            for own, span, found in zip(evidence, self.spans, self.matches, strict=True)
            if own
        ]

    def _prior(self, state: State) -> Term:
        residuals = torch.stack([state.log_zoom[self.photo], state.log_shift], 1) * self.priors.sum(1)
        squared = torch.zeros(2, dtype=torch.bool, device=residuals.device)
        return Term(self.every_node, Linearised(residuals, self.priors, torch.ones_like(residuals), squared))

    def _between(self, hypotheses: Sequence[Constraints], state: State, jacobian: bool) -> list[Term]:
        """Linearise the hypotheses by finite differences.

        A pair is varied by no change, then by each unknown of its first node, and then by each of its second.
        """
        if not hypotheses:
            return []
        device = self.photo.device
        varied = select(state.shifted, np.s_[:, None])
        nudged = np.zeros(0, int)  # the variation of a node in which each of its unknowns is nudged
        if jacobian:
            varied = stepped(varied, self.nudges, self.shapes.free)
            nudged = 1 + np.r_[:PARAMETERS, DISTANCE]  # a shift changes what the node's own distance does
        unchanged = np.zeros_like(nudged)
        of_first = np.concatenate([[0], nudged, unchanged])
        of_second = np.concatenate([[0], unchanged, nudged])
        variations = to_device([of_first, of_second], device)
        terms = []
        for claim, pairs, tolerance, weight in hypotheses:
            nodes = to_device(pairs, device)
            first, second = (select(varied, (nodes[:, side, None], variations[side])) for side in range(2))
            values = claim.misses(first, second) / tolerance
            slopes = ((values[:, 1:] - values[:, :1]) / NUDGE).nan_to_num()
            robust = torch.ones(values.shape[2], dtype=torch.bool, device=device)
            terms.append(Term(nodes, Linearised(values[:, 0], slopes, torch.full_like(values[:, 0], weight), robust)))
        return terms

    def _scattered(self, term: Term) -> tuple[Int[Tensor, "r u"], Int[Tensor, "r u"], Float[Tensor, "r u m"]]:
        """Return the rows and columns of a term's unknowns in their photo's system, and its Jacobian for free ones."""
        unknowns = term.linearised.jacobian.shape[1]
        rows, columns, free = (own[term.nodes].flatten(1)[:, :unknowns] for own in (self.rows, self.columns, self.free))
        return rows, columns, term.linearised.jacobian * free[..., None]

    def _cost(self, terms: Sequence[Term]) -> Float[Tensor, " photos"]:
        photo = self.photo[torch.cat([term.nodes[:, 0] for term in terms])]
        costs = torch.cat([term.linearised.cost() for term in terms])
        return costs.new_zeros(self.photos).index_add(0, photo, costs)

    def _summed(self, terms: Sequence[Term], misses: Sequence[Tensor] | None = None) -> Quadratic:
        """Sum each photo's normal equations. `misses` take the place of the terms' residuals in the gradient."""
        hessian = self.turn_precision.diag_embed().flatten()
        gradient = hessian.new_zeros(self.photos * self.size)
        for term, own_misses in zip(terms, misses or [term.linearised.residuals for term in terms], strict=True):
            rows, columns, jacobian = self._scattered(term)
            curvature, slope = term.linearised._replace(jacobian=jacobian).normal_equations(own_misses)
            places = self.size * rows[..., None] + columns[:, None]
            hessian.index_add_(0, places.flatten(), curvature.flatten().nan_to_num())
            gradient = gradient.index_add(0, rows.flatten(), slope.flatten().nan_to_num())
        return Quadratic(self._cost(terms), hessian.view(-1, self.size, self.size), gradient.view(-1, self.size, 1))


def _precision_roots(spreads: Float[np.ndarray, " n"]) -> Float[np.ndarray, " n"]:
    """What is known needs no prior, since it is not free."""
    return (spreads > 0) / spreads.clip(1e-3)


def _columns(
    photo: Int[np.ndarray, " n"], first_of_object: Int[np.ndarray, " n"], moves: Bool[np.ndarray, " n"]
) -> tuple[Int[np.ndarray, "n SHIFT+1"], int]:
    """Place each node's unknowns in its photo's system, and return the size of the largest system.

    A system begins with the focal length and a spare column, which the nodes that do not move all share. Then each
    node has a block: its object's shift if it is the object's first node, and then its own unknowns if it moves.
    """
    focal_column = 0
    spare_column = 1
    first_block = 2
    holds_shift = first_of_object == np.arange(len(photo))
    widths = holds_shift + FOCAL * moves

    # A block begins after the earlier blocks of its photo.
    order = photo.argsort(stable=True)
    before = widths[order].cumsum() - widths[order]
    first_of_photo = np.searchsorted(photo[order], photo[order])
    block = np.empty_like(photo)
    block[order] = first_block + before - before[first_of_photo]

    columns = np.full((len(photo), SHIFT + 1), spare_column)
    columns[moves, :FOCAL] = (block + holds_shift)[moves, None] + np.arange(FOCAL)
    columns[:, FOCAL] = focal_column
    columns[:, SHIFT] = block[first_of_object]
    return columns, int((block + widths).max())


def _restricted(term: Term, free: Bool[Tensor, "nodes SHIFT+1"]) -> Term:
    jacobian = term.linearised.jacobian
    allowed = free[term.nodes].flatten(1)[:, : jacobian.shape[1], None]
    return term._replace(linearised=term.linearised._replace(jacobian=jacobian * allowed))
