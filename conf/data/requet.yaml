# @package _global_
target: quic
data:
  name: requet
