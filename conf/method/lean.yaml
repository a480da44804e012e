# @package _global_
defaults:
  - standard
  - _self_

method:
  name: lean
  hidden: 16
  selection:
    preselect: 0.001
    rounds: 1
  local_epochs: 3.0
  local_rate: 0.01
  bits: 8
  rounds: 5
