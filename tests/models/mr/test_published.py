import numpy as np
import pytest
import torch

from prostaray.data.phantoms import mr_phantom
from prostaray.geometry.image import Grid, Image
from prostaray.geometry.mesh import icosphere, unit
from prostaray.geometry.metrics import dice
from prostaray.geometry.sampling import CPU, Volume
from prostaray.models.augmentation import Draws
from prostaray.models.mr.examples import prepare
from prostaray.models.mr.published import design as published
from prostaray.models.mr.published import hough
from prostaray.models.mr.scan import PreparedScan
from prostaray.models.mr.specification import MrSpecification
from prostaray.models.mr.surface.adaptation import Targets, affine_step, deformable_step, gradient_directions
from prostaray.models.mr.surface.detectors import PublishedNetwork
from prostaray.models.mr.surface.search import BoundaryStage
from prostaray.models.settings import Schedule
from tests.trained import mr_examples, mr_model

SPHERE = icosphere()

SPECIFICATION = MrSpecification()
COARSE, FINE = SPECIFICATION.coarse_probe, SPECIFICATION.fine_probe


def targets_on(vertices):
    return Targets(SPHERE.centring @ vertices, SPHERE.normals(vertices), np.ones(1280))


def test_a_reference_mesh_reproduces_its_mask():
    image, mask = mr_phantom(0)
    assert (
        dice(PreparedScan.of(image, SPECIFICATION.preprocessing).mask_of(mr_examples()[0].vertices).voxels, mask.voxels)
        > 0.97
    )


@pytest.mark.parametrize("scale", [0.75, 1.0, 1.5])
def test_the_hough_transform_finds_place_and_size_far_from_the_middle(scale):
    table = published.templates(mr_examples())["hough_table"].numpy()
    padding = ((0, 0), (0, 50), (60, 0))
    image, mask = mr_phantom(100)
    grid = Grid(np.pad(mask.voxels, padding).shape, image.grid.spacing_mm * scale)
    case = prepare(Image(np.pad(image.voxels, padding, "edge"), grid), Image(np.pad(mask.voxels, padding), grid))
    (peak,) = hough.peaks(case.coarse, table, SPECIFICATION.hough)
    centre, radius = peak.centre_mm, peak.radius_mm
    assert np.linalg.norm(centre - case.extent.centre_mm) < 6 * scale
    assert radius == pytest.approx(case.extent.radius_mm, rel=0.2)


def test_the_network_has_the_sizes_of_table_1():
    network, sizes = PublishedNetwork(5, locally_adaptive=True), []
    for layer in network.features:
        layer.register_forward_hook(lambda _, __, output: sizes.append((output.shape[3], output.shape[1])))
    network(torch.randn(6, 40, 25), torch.arange(6), torch.zeros(6, dtype=torch.bool))
    assert sizes == [(34, 32), (28, 32), (22, 32), (1, 32), (1, 32)]
    assert network.weighting.shape == (1280, 32)
    assert PublishedNetwork(5, locally_adaptive=False).weighting is None


@pytest.mark.parametrize("probe", [COARSE, FINE])
def test_simulated_distances_say_where_the_edge_lies_in_the_subvolume(probe):
    grid = Grid((110, 110, 110), np.ones(3))
    ball = np.linalg.norm(np.moveaxis(np.indices(grid.shape), 0, -1) - 55, axis=-1) < 35
    case = prepare(
        Image(ball + np.float32(1) + np.indices(grid.shape).sum(0, np.float32) * 1e-4, grid), Image(ball, grid)
    )
    rows = BoundaryStage("test", Schedule(), probe, "global", 200).draw([case], Draws([np.random.default_rng(0)], CPU))
    line = rows["subvolumes"][:, :, 12].float()
    bright = ((line - line.min()) / (line.max() - line.min())).sum(1)
    assert ((bright - 20) * probe.step_mm - rows["distances"]).abs().mean() < 0.4
    assert float(rows["distances"].abs().max()) == pytest.approx(probe.capture_mm, abs=1.5)


def test_the_affine_step_recovers_an_affine_map():
    shape = SPHERE.directions * [1, 0.8, 1.2] + 0.2 * SPHERE.directions[:, ::-1] ** 3
    wanted = shape @ np.array([[20, 2, 0], [-1, 25, 3], [0, 1, 18]]) + [5, -7, 9]
    np.testing.assert_allclose(affine_step(shape, shape, targets_on(wanted), stiffness=1e-9), wanted, atol=1e-3)


def test_the_affine_step_does_not_collapse_when_targets_say_nothing_of_an_axis():
    vertices = 20 * SPHERE.directions
    flat = Targets(SPHERE.centring @ vertices, unit(SPHERE.normals(vertices) * [1e-9, 1, 1]), np.ones(1280))
    assert np.ptp(affine_step(SPHERE.directions, vertices, flat, 0.03)[:, 0]) == pytest.approx(40, abs=0.1)


def test_the_deformable_step_minimises_the_papers_energy():
    rng, shape = np.random.default_rng(0), 20 * SPHERE.directions
    targets = Targets(
        SPHERE.centring @ shape + rng.normal(0, 2, (1280, 3)), unit(rng.normal(size=(1280, 3))), rng.random(1280)
    )
    vertices = torch.tensor(deformable_step(shape, targets, stiffness=0.7, anchor=1e-12), requires_grad=True)
    gaps = ((vertices[SPHERE.triangles].mean(1) - torch.tensor(targets.points)) * torch.tensor(targets.directions)).sum(
        1
    )
    stretch = (vertices - torch.tensor(shape))[SPHERE.edges].diff(dim=1)
    ((torch.tensor(targets.weights) * gaps**2).sum() + 0.7 * stretch.square().sum()).backward()
    assert vertices.grad.abs().max() < 1e-6


def test_energy_is_projected_on_the_gradient_or_on_the_normal_where_there_is_none():
    values = np.zeros((9, 9, 40), np.float32)
    values[..., 20:] = np.arange(20)
    points, normals = np.array([[4.0, 4, 30], [4, 4, 5]]), np.array([[0.0, 1, 0], [0, 1, 0]])
    found = gradient_directions(Volume(values, np.ones(3), np.zeros(3)), points, normals, CPU)
    np.testing.assert_allclose(found, [[0, 0, 1], [0, 1, 0]], atol=1e-4)


@pytest.mark.parametrize("detector", ["adaptive", "global", "designed"])
def test_each_detector_segments_an_unseen_phantom(detector):
    image, mask = mr_phantom(100)
    (result,) = mr_model("published", detector).segmenter.segment([image])
    assert dice(result.mask.voxels, mask.voxels) > 0.85
