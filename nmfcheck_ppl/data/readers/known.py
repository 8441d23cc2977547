"""The names that people and the field's tools give to a table's rows and columns.

To support another tool, add its names here.
"""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.I)


_ID = r"([ _.]?(id|name|no|number|index|symbol))?s?"
DOC_NAME = _any_of(rf"(doc|document|sample|cell|barcode|patient|subject|text|file){_ID}")
TERM_NAME = _any_of(rf"(term|word|token|gene|feature|channel|mutation[ _.]?type){_ID}")
COUNT_NAME = _any_of("n", "(count|freq|frequency|value|umi|read)s?")
ROW_NUMBERS = ("", "unnamed: 0", "index")  # as pandas and R head them
FACT_NAME = _any_of(r"(.*[ _.])?(year|yr|date|age|length)", r"n_?(words|tokens|counts?|genes).*")

# Rows are terms under such a corner cell, or if they begin with such a label.
TERMS_CORNER = _any_of(
    "mutation[ _.]?types?",  # SigProfiler
    "geneid",  # featureCounts
    "#(otu|feature|asv) ?id",  # QIIME
    "representative_sequence",  # mothur's count table
)
CHANNEL = re.compile(
    r"([A-Z]:)?([][ACGT:_]+>[][ACGT:_]+|\d:(Del|Ins):[CTRM]:\d)"  # substitutions and indels
    r"|[\d+-]+:(homdel|LOH|het):.+"  # copy number
    r"|(non-)?clustered_(del|tds|inv|trans).*"  # structural variants
)
# Rows are terms, too, if some count the reads that belong to no gene.
SUMMARY = _any_of(
    "(__)?(no_feature|too_low_aQual|not_aligned|alignment_not_unique)|__ambiguous",  # HTSeq
    "N_(unmapped|multimapping|noFeature|ambiguous)",  # STAR
)
# When rows are terms, these columns describe them, and are no documents.
ANNOTATION = _any_of(
    "chr|start|end|strand|length|gene_(name|type|biotype)",  # featureCounts
    "taxonomy|consensus ?lineage",  # QIIME
)

# Rows may be terms under such a corner cell, with such labels, or under such columns.
DOUBTFUL_CORNER = _any_of(
    TERM_NAME.pattern,
    rf"(.*[ _.])?(gene|symbol|ensembl|entrez(gene)?|transcript|peak|otu|asv|taxon|taxa){_ID}",
)
TERM_ID = _any_of(r"ENS[A-Z]*[GT]\d{11}.*", r"(FBgn|WBGene|AT\dG)\d+", r"(z?otu|asv)_?\d+")
BARCODE = re.compile(r"(.*[^A-Z])?[ACGT]{14,18}([-._]\d+)?")


def matches(pattern: re.Pattern[str], labels: Iterable[Any]) -> np.ndarray:
    return np.array([bool(pattern.fullmatch(str(label))) for label in labels], bool)


class SplitLabel(NamedTuple):
    """A row's label that is spread over the table's first columns."""

    cells: tuple[str, ...]  # patterns of those columns' names, or of their cells
    template: str
    name: str = "Mutation type"
    if_repeated: str = ""  # why a label may not come twice

    def fits(self, row: Any) -> bool:
        return len(row) > len(self.cells) and all(
            map(re.fullmatch, self.cells, map(str, row), strict=False)
        )


_CHANGE, _TRIPLET = "[ACGT]>[ACGT]", "[ACGT]{3}"
SPLIT_LABELS = [
    SplitLabel((_CHANGE, _TRIPLET, r".\[.>.\]."), "{2}"),  # COSMIC version 2
    SplitLabel((_CHANGE, _TRIPLET), "{1[0]}[{0}]{1[2]}"),  # SigProfiler and PCAWG, as are the next
    SplitLabel((_CHANGE, "[ACGT]{5}"), "{1[0]}{1[1]}[{0}]{1[3]}{1[4]}"),
    SplitLabel(("[TUBN]", _CHANGE, _TRIPLET), "{0}:{2[0]}[{1}]{2[2]}"),
    SplitLabel(  # mothur's shared file
        ("label", "Group", "num(Otu|OTU|ASV)s"), "{1}", "sample", "Keep the lines of one 'label'."
    ),
]
