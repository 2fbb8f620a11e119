"""Internal. What the nodes share: QoS, back-pressure, viewers' messages and launching."""
