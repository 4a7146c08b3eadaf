"""Three tries at making UML beat the baselines on a domain that was left out:

python -m benchmarks.uml_remedies CONFIG [KEY=VALUE]...

In each fold, every variant chooses its settings on the config's validation examples. Whether a variant is worth
keeping is read from the left-out domain's validation examples; its test examples only report.
"""

import sys
from dataclasses import replace

import numpy as np

from unidist.pipeline.workspace import reading
from unidist.storage import locate
from unidist.uml import UML
from unidist.uml.config import load_sweep_config
from unidist.uml.experiments import FoldPlan, make_fold, usable_fits
from unidist.uml.stages.experiments import gather_material
from unidist.uml.sweep.methods import Fit, grid
from unidist.uml.sweep.selection import Classifier, best, choose, towards_identity

SIZE, SEEDS, AVERAGED = 20, 3, 3


def try_variants(material, plan):
    train, validations, tests = make_fold(material, plan)
    validation = validations.get("web", validations["seen"])

    def scored(factors, shares=(0,)):
        return [
            (choose(Fit(factor), train, validation, material.search.neighbours, shares), factor) for factor in factors
        ]

    def started_from(method):
        """The problem is convex, so a start lasts only if the fit stops early: every tenth step is a candidate."""
        init = towards_identity(best(plain[method])[1], train, 0.01)
        for trial in grid("UML", material.search):
            model = UML(c2=1e4 * trial.parameters["ratio"], trace=trial.parameters["trace"], init=init, max_iter=30)
            yield from (
                fit.components_ for fit in model._fit_in_stages(train.features, train.classes, train.domains, 10)
            )

    methods = material.search.methods
    fits = {method: [fit.factor for _, fit in usable_fits(grid(method, material.search), train)] for method in methods}
    plain = {method: scored(factors) for method, factors in fits.items()}
    top = sorted(plain["UML"], key=lambda entry: -entry[0].accuracy)[:AVERAGED]
    variants = plain | {
        "UML from LDA": scored(started_from("LDA")),
        "UML from NCA": scored(started_from("NCA")),
        "UML, best trials averaged": scored([np.vstack([towards_identity(factor, train, 0) for _, factor in top])]),
        **{
            f"{method} towards the identity": scored(fits[method], material.search.identity_shares)
            for method in methods[1:]
        },
    }
    accuracies = {}
    for name, candidates in variants.items():
        choice, factor = best(candidates)
        classifier = Classifier.of(Fit(factor), train, choice)
        accuracies[name] = [100 * classifier.hits(part).mean() for part in (validations["oracle"], tests[plan.domain])]
    return accuracies


if __name__ == "__main__":
    config = load_sweep_config(locate(sys.argv[1]), sys.argv[2:])
    with reading(config) as workspace:
        material = gather_material(replace(workspace, gpu=config.features.gpu, workers=config.workers), config)
        plans = [
            FoldPlan(domain, False, SIZE, seed) for domain in material.examples.domain_names for seed in range(SEEDS)
        ]
        folds = list(workspace.cluster.actors(workspace.cluster.cpus)(try_variants, material, plans))
    print(f"{'accuracy in %, over ' + str(len(folds)) + ' folds':32} validation  test  test - UML's (standard error)")
    for name in folds[0]:
        variant, usual = (np.array([fold[key] for fold in folds]) for key in (name, "UML"))
        gains = variant[:, 1] - usual[:, 1]
        error = gains.std(ddof=1) / np.sqrt(len(gains))
        print(f"{name:32} {variant[:, 0].mean():10.1f} {variant[:, 1].mean():5.1f}  {gains.mean():+.1f} ({error:.1f})")
