"""Through the whole pipeline: one report holds every cause."""

import pytest

pytestmark = pytest.mark.slow


def lines(failure):
    return [cause.source.split(": ", 1)[1] for cause in failure.causes]


def test_every_unsupported_operator_is_in_one_report(build):
    built = build("""
        class Spectrum(nn.Module):
            def forward(self, x):
                return torch.linalg.eigvals(x).abs()

        class Model(nn.Module):
            def __init__(self):
                super().__init__()
                self.spectrum = Spectrum()

            def forward(self, x):
                values = torch.linalg.svdvals(x)
                return values, self.spectrum(x), x.long().abs().flatten().bincount()

        def build():
            return Model().eval(), (torch.randn(4, 4),)
    """)
    assert not built.manifest.packages
    assert len(built.manifest.failures) == 2
    for failure in built.manifest.failures:
        places = {cause.operator: cause.module for cause in failure.causes}
        assert places["aten.linalg_svdvals.default"] == places["aten.bincount.default"] == "(top level)"
        assert places["aten.linalg_eigvals.default"] == "spectrum"
        assert all(cause.source.startswith("model.py:") and cause.hint for cause in failure.causes)


def test_every_escape_is_reported_with_the_operators_after_it(build):
    built = build("""
        class Model(nn.Module):
            def forward(self, x):
                values = torch.linalg.svdvals(x)
                for _ in range(3):
                    if x.sum() > 0:
                        x = -x
                return values, torch.from_numpy(x.numpy() * 2)

        def build():
            return Model().eval(), (torch.randn(4, 4),)
    """)
    assert lines(built.manifest.failures[0]) == [
        "if x.sum() > 0:",
        "return values, torch.from_numpy(x.numpy() * 2)",
        "values = torch.linalg.svdvals(x)",
    ]


def test_a_wrong_result_names_its_line(build):
    built = build(
        """
        class Model(nn.Module):
            def forward(self, ids):
                return ids * 2_000_000_011 % 97

        def build():
            return Model().eval(), (torch.arange(24),)
        """,
        targets=["coreml"],
    )
    (failure,) = built.manifest.failures
    assert failure.stage == "verify"
    assert lines(failure)[0] == "return ids * 2_000_000_011 % 97"


def test_a_narrow_pass_is_repaired_too(build):
    code = """
        class Model(nn.Module):
            def forward(self, x):
                return (x + 1500) - 1500

        def build():
            torch.manual_seed(0)
            return Model().eval(), (torch.randn(64, 64) * 3.4,)
    """
    plain = {"format": "coreml", "name": "plain", "skip_repairs": ["keep-fp32"]}
    built = build(code, targets=[plain, {"format": "coreml", "name": "mended"}]).passed()
    assert (
        30 < built.package("plain").verification.psnr_db < 36 < built.package("mended").verification.psnr_db
    )
