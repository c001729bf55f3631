from scaling.advise.sources import fit


def test_an_export_fits_exactly_as_its_folder(sweep, cli, tmp_path):
    folder = sweep()
    (tmp_path / "runs.csv").write_text(cli("export", folder).stdout)
    stored, exported = fit(folder, draws=20), fit(tmp_path / "runs.csv", draws=20)
    assert len(stored.runs) == 9
    assert stored.cost.per_token(3e7) > 6 * 3e7
    assert stored.laws["chinchilla"].constants == exported.laws["chinchilla"].constants
    assert stored.allocate(1e22) == exported.allocate(1e22)
