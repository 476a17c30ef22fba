defaults:
  - exaid_unknown
  - _self_

name: exaid_familiar
