import pytest

from sakshi.pipeline.stages.scan.numerals import in_digits


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Twenty-five percent off", "25 percent off"),
        ("thirty-seven and a half", "37.5"),
        ("two point oh, or two point zero five million", "2 point oh, or 2050000"),
        ("one hundred and eighty-five thousand dollars", "185000 dollars"),
        ("four million two hundred thousand and six", "4200006"),
        ("a hundred, a million, a cat", "100, 1000000, a cat"),
        ("forty-eight twenty-one, four eight", "48 21, 4 8"),
        ("sixteen or sixty, often someone's", "16 or 60, often someone's"),
        ("the twenty-first, the fourteenth", "the 21th, the 14th"),
        ("₹18,50,000 or 18.5 lakhs", "₹1850000 or 1850000"),
        ("42,5 Millionen, 42.500.000,00 €", "42500000, 42500000 €"),
        ("$1,200M, 1.2bn, 1.234 billion, 185k", "$1200000000, 1200000000, 1234000000, 185000"),
        ("6,516.50 and 0.125 and 37,5 %", "6516.5 and 0.125 and 37.5 %"),
        ("007 on 03.10.2027 at 10.42.7.113, 5 miles", "007 on 03.10.2027 at 10.42.7.113, 5 miles"),
        ("9" * 5000, "9" * 5000),
    ],
    ids=lambda text: text[:20],
)
def test_a_number_reads_the_same_however_it_is_written(text, expected):
    assert in_digits(text) == expected
