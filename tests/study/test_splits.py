from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from thermocnn.errors import UserError
from thermocnn.study.splits import Holdout, KFold


def create_patients(negative_count, positive_count, seed=0):
    """Return patient ids and labels, with one to four images per patient. Some positive patients have both labels."""
    rng = np.random.default_rng(seed)
    patient_indices = np.repeat(
        np.arange(negative_count + positive_count), rng.integers(1, 5, negative_count + positive_count)
    )
    is_first_image = np.diff(patient_indices, prepend=-1) > 0
    return patient_indices.astype(str), (
        (patient_indices >= negative_count) & (is_first_image | (rng.random(len(patient_indices)) < 0.8))
    ).astype(int)


@given(st.integers(6, 40), st.integers(6, 40), st.integers(2, 6), st.sampled_from([0, 0.2]), st.integers(0, 99))
def test_kfold_is_stratified_disjoint_and_tests_each_patient_once(
    negative_count, positive_count, folds, validation, seed
):
    patients, labels = create_patients(negative_count, positive_count, seed)
    splits = KFold(repeats=2, folds=folds, validation=validation).split(patients, labels, seed)
    for roles in splits.values():
        assert len(set(zip(patients, roles, strict=True))) == negative_count + positive_count
        assert abs(len(set(patients[(roles == "test") & (labels == 1)])) - positive_count / folds) < 1
        assert set(labels[roles == "val"]) == ({0, 1} if validation else set())
    for repeat in range(2):
        assert (sum(splits[repeat, fold] == "test" for fold in range(folds)) == 1).all()


def test_test_folds_depend_on_the_seed_and_repeat_alone():
    patients, labels = create_patients(20, 15)

    def get_test_patients(seed=0, order=slice(None), **settings):
        splits = KFold(**{"repeats": 2, "folds": 5, **settings}).split(patients[order], labels[order], seed)
        return [set(patients[order][roles == "test"]) for roles in splits.values()]

    assert (
        get_test_patients()
        == get_test_patients(validation=0.2)
        == get_test_patients(repeats=4)[:10]
        == get_test_patients(order=slice(None, None, -1))
    )
    assert get_test_patients() != get_test_patients(seed=1)
    assert get_test_patients()[:5] != get_test_patients()[5:]


def test_holdout_of_56_patients_is_40_8_8():
    patients, labels = create_patients(19, 37)
    splits = Holdout(repeats=100, validation=0.15, test=0.15).split(patients, labels, 0)
    for roles in splits.values():
        assert Counter(role for _, role in set(zip(patients, roles, strict=True))) == {"train": 40, "val": 8, "test": 8}
        assert len(set(patients[(roles == "test") & (labels == 1)])) == 5
    assert len({roles.tobytes() for roles in splits.values()}) == 100


def test_fewer_patients_than_folds_raises():
    with pytest.raises(UserError, match=r"cv\.folds=3"):
        KFold(repeats=1, folds=10).split(*create_patients(20, 3), 0)
