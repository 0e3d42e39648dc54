from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import sparse
from sklearn.linear_model import Lasso

from prostaray.geometry.sampling import CPU
from prostaray.models.settings import Schedule
from prostaray.models.trus import affinity
from prostaray.models.trus.sampling import sampling_probabilities
from prostaray.models.trus.settings import preset
from prostaray.models.trus.slices import Example
from prostaray.training.loop import TrainingContext, train
from prostaray.training.plan import Plan


def share_within(matrix, groups):
    return matrix.toarray()[groups[:, None] == groups].sum() / matrix.sum()


def test_gamma_recovers_planted_subspaces():
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(4), 20)
    bases = rng.normal(size=(4, 3, 30))
    latents = torch.tensor(np.einsum("nk,nkd->nd", rng.normal(size=(80, 3)), bases[groups])).float()
    # More neighbours than a subspace has members, so that sparsity has to do the choosing.
    neighbours = affinity.nearest_other_subjects(latents, torch.arange(80), 50)
    gamma = affinity.sparse_coefficients(latents, neighbours, 1.0)
    matrix = affinity.affinity_matrix(gamma.numpy(), neighbours.numpy())
    assert share_within(matrix, groups) > 0.99
    assert not matrix.diagonal().any() and (matrix != matrix.T).nnz == 0
    assert matrix.sum(1).min() > 0
    assert np.count_nonzero(gamma) < 80 * 12


def test_coefficients_agree_with_scikit_learn():
    latents = torch.randn(9, 40, generator=torch.manual_seed(0))
    neighbours = affinity.nearest_other_subjects(latents, torch.arange(9), 8)
    expected = Lasso(6 / (2 * 40), fit_intercept=False, tol=1e-8).fit(latents[neighbours[0]].T, latents[0]).coef_
    np.testing.assert_allclose(affinity.sparse_coefficients(latents, neighbours, 6.0)[0], expected, atol=1e-4)


def test_both_stages_group_images_of_a_kind_and_never_link_one_subjects_own():
    rng, groups, subjects = np.random.default_rng(0), np.arange(60) % 3, np.arange(60) // 6
    patterns = np.kron(rng.random((3, 2, 4, 4)), np.ones((4, 4)))
    images = np.einsum("nk,nkij->nij", rng.uniform(0.2, 0.6, (60, 2)), patterns[groups]).astype(np.float16)
    examples = [Example(i, subjects[i], images[i], images[i], np.zeros(2), images[i]) for i in range(60)]
    settings = replace(preset("tiny").affinity, neighbours=25, autoencoder=Schedule(150, 16, "adam", 3e-3, 0))
    state = train(Plan("affinity", affinity.stages(settings, 60), np.arange(60)), TrainingContext(examples, CPU))
    matrix = affinity.learned_affinities(state.weights)
    assert share_within(matrix, groups) > 0.9
    assert share_within(matrix, subjects) == 0
    assert matrix.sum(1).min() > 0


def test_a_hard_validation_image_raises_its_neighbours():
    matrix = sparse.csr_array(([1.0, 1, 2], ([0, 0, 1], [2, 3, 4])), shape=(6, 6))
    validation, training = np.array([0, 1]), np.array([2, 3, 4, 5])
    even, hard, none = (
        sampling_probabilities(matrix + matrix.T, validation, np.array(errors), training, 0.2)
        for errors in ([1, 1], [9, 1], [0, 0])
    )
    assert even == pytest.approx([0.25, 0.25, 0.45, 0.05])
    assert hard == pytest.approx([0.41, 0.41, 0.13, 0.05])
    assert none == pytest.approx([0.25] * 4)
