"""Values keep the state that their libraries' own pickles omit or change."""

import pytest

from tests.support.restore_assertions import assert_restored_exactly

JPEG_IMAGE = """
    import os
    from PIL import Image
    if not os.path.exists("photo.jpg"):
        Image.effect_mandelbrot((64, 64), (-2, -2, 2, 2), 50).save("photo.jpg")
    %%task open_image
    image = Image.open("photo.jpg")
    """
THUMBNAIL = "image.thumbnail((7, 7)), image.tobytes(), image.format, image.quantization"
CASES = {
    "undecoded JPEG image": (JPEG_IMAGE, THUMBNAIL),
    "JPEG image that a task decodes": (
        f"{JPEG_IMAGE}%%task read\n    pixel = image.getpixel((0, 0))",
        THUMBNAIL,
    ),
    "PNG image that a later cell reads": (
        f"{JPEG_IMAGE.replace('.jpg', '.png')}---\n    size = image.size",
        "size, image.tobytes()",
    ),
    "RDKit molecule": (
        """
        from rdkit import Chem
        from rdkit.Chem import AllChem
        %%task embed
        molecule = Chem.AddHs(Chem.MolFromSmiles("CO"))
        molecule.SetProp("name", "methanol")
        status = AllChem.EmbedMolecule(molecule, randomSeed=1)
        """,
        "molecule.GetProp('name'), molecule.GetConformer().GetPositions().tolist()",
    ),
    "frame with a pandera schema": (
        """
        import pandas as pd, pandera.pandas as pa
        schema = pa.DataFrameSchema({"count": pa.Column(int)})
        %%task validate
        frame = schema.validate(pd.DataFrame({"count": [1]}))
        """,
        "list(frame.pandera.schema.columns), frame.to_dict()",
    ),
    "SQLite rows": (
        """
        import sqlite3
        connection = sqlite3.connect(":memory:")
        connection.row_factory = sqlite3.Row
        %%task query
        rows = connection.execute("select 1 as Total, 'x' as \\"a b\\"").fetchall()
        %%task read
        total = rows[0]["total"]
        """,
        "total, dict(rows[0]), type(rows[0]), connection.close()",
    ),
    "SQLAlchemy rows": (
        """
        import sqlalchemy as sa
        engine = sa.create_engine("sqlite:///shop.db", poolclass=sa.NullPool)
        open("shop.db", "a").close()
        %%task query
        with engine.connect() as connection:
            rows = connection.execute(sa.text("select 1 as total")).all()
            mappings = connection.execute(sa.text("select 2 as total")).mappings().all()
        %%task read
        total = rows[0].total + mappings[0]["total"]
        """,
        "total, rows, rows[0]._asdict(), mappings, type(mappings[0])",
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_restored_value_behaves_like_original(shell, name):
    assert_restored_exactly(shell, *CASES[name])
