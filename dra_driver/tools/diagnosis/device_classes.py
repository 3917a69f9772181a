"""Which of the chart's DeviceClasses select a device of ours."""

from dra_driver.tools.diagnosis.known_kinds import classes_of as classes_of
