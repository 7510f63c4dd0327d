import pytest
from harness import ramp
from programs import check_lines

CALLS = [(ramp(3, 4), 2), (ramp(5, 4), 3), (ramp(4, 6).T, 2)]


@pytest.mark.parametrize(
    "line",
    [
        "a[[0, b]], a[:, [b, -1]], a[[0, 1], [b, 0]], a[np.array([[0], [1]]), np.arange(b)], a[[1], None, [b]], a[[]]",
        "a[None][[0], :, [b]], a[None].T[:, [0, 1]], a.T[[0, 1]], a[0][(a.astype(int) % 2).T], a[np.array(b), 1]",
        "a[a > 0], a[a[:, 0] > 0], a[:, a[0] > 0], a.T[a.T > 0], a[a > 99], a[np.True_], a[a > 0].sum()",
        "a[[0, b * 2]]",
        "a[a[0] > 0]",
        "a[[9], :0]",
        "a[[0, 0, 1]] += 1; a[[1, 0]] = a[[0, 1]]; a[:, [b, 0]] = [1, 2]",
        "a[[0, b * 2]] = 7",
        "a[a > 3] = b; a[a > 0] = -a[a > 0]; a[a[:, 0] < 0] = a[0]",
        "a[a > 0] = a[a < 0]",
        "a[a > 0] /= 0",
        "a[a != 0] = 1 / a[a != 0]",
        "a[a > 0] = np.log(a[a > 0])",
        "m = a > 0; t = a[m]; a[0] = 5; a[m] = t * 2",
        "m = a > 0; m[m[::-1]] = False; a[:] = m",
        "t = a[0].astype(int) % 3; t[t] = t + 1; a[0] = t",
        "t = a.astype('b'); t[t > 0] = 300",
        "np.add.at(a, [0, 0, 1], 1); np.maximum.at(a[0], [0, 0], a[1, :2]); np.add.at(a[0], [1, 2], a[0, :2])",
        "np.add.at(a, [0, 9], 1)",
    ],
)
def test_advanced_indexing(line):
    check_lines([line], *CALLS, ulps=4 * ("log" in line))
