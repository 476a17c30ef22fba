defaults:
  - exaid_unknown
  - _self_

name: second_opinion
