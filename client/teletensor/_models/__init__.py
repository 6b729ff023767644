"""Models: `model` loads and calls one, `binding` checks a call, `outputs` names its results."""
