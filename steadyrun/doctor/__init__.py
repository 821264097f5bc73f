"""The checks of `steadyrun doctor`. None of them changes anything."""
