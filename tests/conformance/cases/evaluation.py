import rlops
from tests.conformance.case import Case
from tests.conformance.samples import discount, mask, real, reward
from tests.reference import evaluation as oracles

STEPS = dict(rewards=reward("T B"), pcontinues=discount("T B"), log_rhos=real("T B", 0.5))
ARGUMENTS = dict(
    importance_sampling_value=STEPS,
    doubly_robust_value=dict(q_values=real("T B"), values=real("T B"), **STEPS),
)
FORMS = dict(plain={}, normalized=dict(mask=mask("T B"), self_normalize=True))

CASES = [
    Case(getattr(rlops, name), getattr(oracles, name), form, **arguments, **options)
    for name, arguments in ARGUMENTS.items()
    for form, options in FORMS.items()
]
