"""Models in Hetu's manner: no declared shapes, labels and ids as floats, repeated names, shapes as lists."""
