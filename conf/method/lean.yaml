# @package _global_
defaults:
  - standard
  - _self_

method:
  name: lean
  hidden: 10
  input_dropout: 0.05
  named_rounds: 5
  selection:
    price: 0.01
    preselect: 0.01
    steps: 60
    masks: 24
    rounds: 1
  local_epochs: 1.0
  local_rate: 0.008
  bits: 8
  rounds: 7
