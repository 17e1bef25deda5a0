"""The resolver on random directory trees: it finds the true patients or stops."""

import datetime
import itertools
import random
from pathlib import PurePosixPath

from thermocnn.cohort.patient_ids import resolver
from thermocnn.cohort.patient_ids.readings import AmbiguousIdsError, get_partition
from thermocnn.cohort.patient_ids.resolver import FileLocation, resolve_patient_ids

NAMES = ["ana", "bea", "cleo", "dora", "eva", "fay", "gina", "hana", "ida", "june", "kim", "lea", "mia", "nora", "ola"]
NAMES += [f"{name}lie" for name in NAMES]
SUBJECTS = ["{n}", "{n:03d}", "p{n}", "P_{n:02d}", "BC{n:03d}", "subject {n}", "{name}", "M{n}X"]
SITES = [("north", "south", "east"), ("01", "02", "03"), ("siteA", "siteB", "siteC"), ("H1", "H2", "H3")]
DATE_FORMATS = ["%Y-%m-%d", "%d.%m.%Y", "%Y%m%d", "%Y_%m_%d", "%d-%m-%y"]
EXAM_VALUES = {
    "visit": [("visit1", "visit2"), ("1", "2"), ("0m", "6m"), ("preop", "postop"), ("a", "b"), ("(1)", "(2)")],
    "side": [("L", "R"), ("left", "right"), ("esq", "dir")],
    "view": [("front", "lateral"), ("frente", "lado"), ("v0", "v45")],
}


def generate_tree(rng):
    """Return the files of a random tree, and the person in each.

    Subject numbers restart at each site only if the site is not nested in the subject's directory, and each site has
    both classes. Other trees are identical to one with a directory per patient.
    """
    fields = ["subject", *rng.sample(["site", "visit", "date", "side", "view"], rng.randint(0, 3))]
    rng.shuffle(fields)
    separators = [rng.choice("_- .//") for _ in fields[1:]] + [rng.choice(["/scan", ""])]
    values = {field: rng.choice(choices) for field, choices in (EXAM_VALUES | {"site": SITES}).items()}
    subject_format, date_format, site_count = rng.choice(SUBJECTS), rng.choice(DATE_FORMATS), rng.randint(2, 3)
    is_site_nested = "site" in fields and any(
        separator == "/" for separator in separators[fields.index("subject") : fields.index("site")]
    )
    restarts = "site" in fields and not is_site_nested and "name" not in subject_format and rng.random() < 0.5
    exam_fields = [field for field in fields if field not in ("site", "subject")]
    locations, people = [], []
    for person in range(6 * site_count):
        site, number = divmod(person, 6)
        class_name, n = ("healthy", "sick")[number % 2], 1 + (number if restarts else person)
        exams = list(itertools.product((0, 1), repeat=len(exam_fields)))
        for exam in rng.sample(exams, min(len(exams), rng.randint(1, 3))):
            indices = dict(zip(exam_fields, exam, strict=True))
            date = datetime.date(2020, 1, 5) + datetime.timedelta(3 * person + 190 * indices.get("date", 0))
            tokens = {field: values[field][index] for field, index in indices.items() if field != "date"}
            tokens |= {"site": values["site"][site], "date": date.strftime(date_format)}
            tokens["subject"] = subject_format.format(n=n, name=NAMES[n])
            name = "".join(tokens[field] + separator for field, separator in zip(fields, separators, strict=True))
            file = PurePosixPath(f"{class_name}/{name}.npy")
            locations.append(FileLocation(file, class_name, file.parts[1:-1], file.stem))
            people.append(person)
    return locations, people


def test_resolver_finds_the_true_patients_or_stops(monkeypatch):
    monkeypatch.setattr(resolver, "_ADVISED_RULES", ())  # trying them would take most of the time
    wrong_trees, resolved_count = [], 0
    for seed in range(2000):
        locations, people = generate_tree(random.Random(seed))
        try:
            ids = resolve_patient_ids(locations, None, merge=True)
        except AmbiguousIdsError:
            continue
        resolved_count += 1
        if get_partition(ids) != get_partition(people):
            wrong_trees.append((seed, str(locations[0].file), str(locations[-1].file), ids[-1]))
    assert not wrong_trees
    assert resolved_count > 600
