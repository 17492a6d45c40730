"""Why an update can be dropped: a code for programs, and its wording for people."""

from enum import StrEnum


class Code(StrEnum):
    """The `code` column of decisions.csv. A user's own strategy may give any other text."""

    # From the round, before any strategy sees the reply.
    NO_REPLY = "no-reply"
    FAILED = "failed"
    MALFORMED = "malformed"
    NON_FINITE = "non-finite"
    ABSTAINED = "abstained"
    LEFT_OUT = "left-out"
    NO_QUORUM = "no-quorum"
    UNUSABLE_AGGREGATE = "unusable-aggregate"

    # From the class audit and the trigger scan.
    MISLABELLED = "mislabelled"
    DIFFERENT = "different"
    BAD_RECORD = "bad-record"
    UNCHANGED = "unchanged"
    BACKDOOR = "backdoor"

    # From the other strategies.
    LOW_ACCURACY = "low-accuracy"
    HIGH_LOSS = "high-loss"
    RANKED_OUT = "ranked-out"
    POINTS_AWAY = "points-away"
    OUTSIDE_CLUSTER = "outside-cluster"
    OUTSIDE_SIMPLEX = "outside-simplex"
    NOT_SELECTED = "not-selected"

    # From a run's records, which know more than the strategy did.
    UNLIKE_DATA = "unlike-data"
    EDGE_DROPPED = "edge-dropped"

    def reason(self, **details: object) -> str:
        return WORDING[self].format(**details)


WORDING = {
    Code.NO_REPLY: "no reply",
    Code.FAILED: "failed: {error}",
    Code.MALFORMED: "{fault}",
    Code.NON_FINITE: "non-finite values in {array}",
    Code.ABSTAINED: "abstained: it kept no client",
    Code.LEFT_OUT: "left out by the oracle",
    Code.NO_QUORUM: "no quorum: {usable} usable replies of the {needed} needed",
    Code.UNUSABLE_AGGREGATE: "the aggregate was unusable: {fault}",
    Code.MISLABELLED: "mislabelled: what it calls {label} looks like {source}",
    Code.DIFFERENT: "different: what it calls {label} is like no one class of the validation set",
    Code.BAD_RECORD: "this round passes, but its recent rounds did not",
    Code.UNCHANGED: "it returned the model unchanged",
    Code.BACKDOOR: "backdoor: it taught a small patch that turns anything into {target}",
    Code.LOW_ACCURACY: "validation accuracy is below the threshold",
    Code.HIGH_LOSS: "its validation losses lie far above the others'",
    Code.RANKED_OUT: "ranked after the mean's validation loss began to rise",
    Code.POINTS_AWAY: "points away from training on the validation set",
    Code.OUTSIDE_CLUSTER: "outside the majority's cluster",
    Code.OUTSIDE_SIMPLEX: "no mixture of the classes explains its update",
    Code.NOT_SELECTED: "not selected by {strategy}",
    Code.UNLIKE_DATA: "unlike data: {causes}",
    Code.EDGE_DROPPED: "its edge was dropped ({reason})",
}
