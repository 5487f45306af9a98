"""A box for a predicted number, which says whether it is right, too high or too low."""

from warpup.notebook.exercises.kinds import Prediction
from warpup.notebook.widgets.base import Widget


class PredictionBox(Widget):
    def __init__(self, exercise: Prediction) -> None:
        data = {
            "answer": exercise.answer,
            "stated": exercise.stated,
            "unit": exercise.unit,
            "tolerance": exercise.tolerance,
        }
        super().__init__(data, {"guess": ""})
