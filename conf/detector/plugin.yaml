# Your own: detector=plugin detector.name=package.module:Class
name: ???
