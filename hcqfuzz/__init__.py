"""Fuzzes tinygrad with BERT training. These names are what spec files import."""

from .devices.spec import Card, DeviceSpec, Reading
from .planning.knobs import Knob, Rule, Settings
from .planning.spec import KnobSpec, TestSpec

__all__ = ["Card", "DeviceSpec", "Knob", "KnobSpec", "Reading", "Rule", "Settings", "TestSpec"]
