"""Amounts of money, such as `24.00 USD`, `$5` and `12,50 €`."""

from collections import Counter, defaultdict

import pyarrow as pa
import pyarrow.compute as pc

# Only currencies: `64 GB` and `ABC 123` are more often a category than a quantity.
_CODES = (
    "AED|ARS|AUD|BDT|BGN|BHD|BRL|CAD|CHF|CLP|CNY|COP|CRC|CZK|DKK|DOP|DZD|EGP|EUR|GBP|GEL|GHS|GTQ|HKD|HUF|IDR|ILS|INR|"
    "ISK|JOD|JPY|KES|KRW|KWD|KZT|LBP|LKR|MAD|MXN|MYR|NGN|NOK|NPR|NZD|OMR|PEN|PHP|PKR|PLN|PYG|QAR|RON|RSD|RUB|SAR|SEK|"
    "SGD|THB|TND|TRY|TWD|TZS|UAH|UGX|USD|UYU|UZS|VND|XAF|XOF|ZAR"
)
_SIGN, _GAP = r"[A-Z]{0,2}\p{Sc}", r"[\s\pZ]"
_PRICE = (
    rf"^(?P<sign>[-+]?)(?P<before>{_SIGN}|(?:{_CODES}){_GAP}|){_GAP}*(?P<number>-?\.?\d(?:[\d.,'\pZ]*\d)?){_GAP}*"
    rf"(?P<after>{_SIGN}|{_CODES}|usd|eur|gbp|kr\.?|zł|Kč|円|元|)$"
)


class Prices:
    """Learns which columns hold prices in one currency."""

    def __init__(self) -> None:
        self._units: defaultdict[str, Counter[str]] = defaultdict(Counter)
        """For each column, how many of its different values have each unit. Those that are no price have ""."""

    def notice(self, name: str, values: pa.Array) -> None:
        parts = pc.extract_regex(values.drop_null(), _PRICE).flatten()
        units = pc.binary_join_element_wise(parts[1], parts[3], pa.scalar("", values.type)).fill_null("")
        for unit, count in zip(*(each.to_pylist() for each in pc.value_counts(units).flatten()), strict=True):
            self._units[name][unit.strip().upper()] += count

    def unit_of(self, name: str) -> str:
        """Empty, unless every value is a price in the same currency."""
        units = self._units[name]
        return next(iter(units)) if len(units) == 1 else ""

    def is_mixed(self, name: str) -> bool:
        """Whether it is mostly prices, but in several currencies, or among other values."""
        units = self._units[name]
        return len(units) > 1 and 2 * units[""] <= units.total()

    def numerals(self, name: str, cells: pa.ChunkedArray) -> pa.ChunkedArray:
        return pc.replace_substring_regex(cells, _PRICE, r"\1\3") if self.unit_of(name) else cells
