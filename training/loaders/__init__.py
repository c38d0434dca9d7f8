"""Files and folders of posts, in our own layout, a user's or a dataset's.

reader = Reader()
for row, sample in reader.samples(reader.rows([Path("posts.csv")]), classifier.picture):
    ...
"""

from veristream.models.hashes import row_hashes
from veristream.training.loaders.reader import Reader
from veristream.training.loaders.tally import Tally

__all__ = ["Reader", "Tally", "row_hashes"]
