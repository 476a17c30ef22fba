# Your own: attack=plugin attack.name=package.module:Class
name: ???
