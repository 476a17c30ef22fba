# Your own: detector=plugin detector.name=package.module:Class detector.any_setting=value
name: ???
