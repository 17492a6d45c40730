"""The one named data set that is a table."""

from pathlib import Path

from clients.data.examples import DataSet
from clients.data.options import ReadOptions
from clients.data.reading import Reading
from clients.errors import DataError
from clients.tables.folders import TableFile


def nsl_kdd(folder: Path, reading: Reading | None = None, /) -> DataSet:
    from clients.tables.reader import read_tables  # late, since it imports pandas

    homes = (folder / "nsl-kdd", folder / "tables/nsl-kdd", folder)
    found = [home for home in homes if (home / "train.csv").exists()]
    if not found:
        raise DataError(
            f"NSL-KDD is not at {homes[0]}, and is not downloaded for you. Get it from "
            "https://www.unb.ca/cic/datasets/nsl.html, and save KDDTrain+_20Percent and KDDTest+ "
            "there as train.csv and test.csv: with a header, without the difficulty, and with a "
            "column `label` of normal, dos, probe, r2l or u2r. Or set data.dir to a copy"
        )
    files = [TableFile(found[0] / f"{split}.csv", split) for split in ("train", "test")]
    return read_tables(files, ReadOptions(reading=reading))
