# @package _global_
defaults:
  - standard
  - _self_

method:
  name: lean
  hidden: 10
  input_dropout: 0.0
  remixes: [3]
  vary: 0.2
  as_tcp: 0.0
  unknown: 0.0
  named_rounds: 5
  selection:
    price: 0.007
    preselect: 0.007
    steps: 100
    masks: 24
    rounds: 1
  local_epochs: 3.0
  local_rate: 0.005
  refresh_steps: 600
  bits: 8
  rounds: 7
