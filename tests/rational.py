"""Least squares in exact rational arithmetic: the outside truth for the tests of accuracy."""

from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction

import numpy as np


def exactly(values):
    return np.array([Fraction(value) for value in np.asarray(values).tolist()], dtype=object)


def root(fraction):
    return float((Decimal(fraction.numerator) / Decimal(fraction.denominator)).sqrt())


def inverse(matrix):
    size = len(matrix)
    work = np.hstack([matrix, np.eye(size, dtype=int).astype(object) * Fraction(1)])
    for pivot in range(size):
        work[pivot] /= work[pivot, pivot]
        for row in range(size):
            if row != pivot:
                work[row] -= work[row, pivot] * work[pivot]
    return work[:, size:]


@dataclass
class ExactFit:
    estimates: np.ndarray
    inverse_gram: np.ndarray
    sse: Fraction
    df: int

    def std_error(self, weights):
        return root(weights @ self.inverse_gram @ weights * self.sse / self.df)

    @property
    def std_errors(self):
        return np.array([root(entry * self.sse / self.df) for entry in self.inverse_gram.diagonal()])


def exact_fit(columns, response, weights=None, intercept=True):
    """Columns and response are arrays of Fractions."""
    whole = np.array([exactly(np.ones(len(response)))] * intercept + [*columns, response], dtype=object)
    gram = _gram(whole if weights is None else whole * weights, whole)
    inverse_gram = inverse(gram[:-1, :-1])
    estimates = inverse_gram @ gram[:-1, -1]
    return ExactFit(estimates, inverse_gram, gram[-1, -1] - estimates @ gram[:-1, -1], len(response) - len(estimates))


def _gram(left, right):
    # In integers, since summing Fractions spends its time on common divisors.
    def integers(matrix):
        scales = [max(entry.denominator for entry in row) for row in matrix]
        rows = [
            [entry.numerator * (scale // entry.denominator) for entry in row]
            for row, scale in zip(matrix, scales, strict=True)
        ]
        return np.array(rows, dtype=object), np.array([Fraction(1, scale) for scale in scales])

    (a, a_units), (b, b_units) = integers(left), integers(right)
    return (a @ b.T) * np.outer(a_units, b_units)
