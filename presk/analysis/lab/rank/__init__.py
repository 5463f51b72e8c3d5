"""Judges the layout model against two days of measurements."""

from presk.analysis.lab.rank.ranking import Ranking, rank

__all__ = ["Ranking", "rank"]
