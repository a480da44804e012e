# @package _global_
method:
  name: standard
  features: histograms  # or the paper's nine, `percentiles`
  per_flow: true        # learn to judge single flows as well as whole links
  hidden: 64
  batch_size: 256
  blind_weight: 4.0     # of whole links' rows in training, beside those of flows
  input_dropout: 0.35   # of the features, except the window's own sizes
  # Each party also overlays its flows afresh, once at each of these concurrencies.
  remixes: [3, 3, 3, 3, 30]
  vary: 0.4             # the chance that the first remix thins, crops or resizes a flow
  as_tcp: 0.3           # and that it gives a service's flow TCP's sizes and acknowledgements
  unknown: 0.1          # the part of flow rows that are blended to teach `unknown`; 0 never declines
  decline_above: 0.6    # the `unknown` output at which a flow is declined; lower catches more

  # Step 0
  server_steps: 2500
  server_rate: 0.003

  # Step 1
  named: true           # flows that a handshake names get hard labels
  pooled: true          # soft labels are pooled over each flow
  teachers: true        # where no flow is named, Step 0 and a linear model of whole flows label them
  confidence: 0.8       # the least at which a pooled label is used
  soft_weight: 0.3      # of such a flow, beside a named one; if not pooled, of the local rate
  named_rounds: 6       # where flows are named, the first rounds learn from them alone

  # Steps 2 and 3
  selector: cross_entropy  # or, at the server: anova, cmim, disr, mrmr
  selection:
    information: gaussian  # or binned, for a few features
    noise: 0.1          # that gaussian assumes in each feature, as a part of its variance
    price: 0.0002       # of a feature, as a part of all the information to be had
    steps: 10           # per round
    masks: 40           # per step
    rounds: 2           # at most, if the vector does not settle sooner
    every: null         # select again after so many model rounds
    most: null          # features, however many the search finds
    size: null          # for a ranker; null takes the size that cross-entropy finds
    preselect: null     # Step 0 uses only the features that the server's own search finds at this price

  # Step 4
  local_epochs: 2.0     # an epoch is at most 20,000 rows, drawn afresh
  local_rate: 0.003

  # Step 5
  merge: 1.0            # global = (1 - merge) global + merge average
  momentum: 0.5
  refresh_steps: 150    # the server trains on its own labels after each merge; see docs/method.md
  screen: true          # limit what any one gateway's update and count can do
  guard: true           # keep a model only if held-out labels say that it is no worse
  holdout: 0.15         # the part of each party's labels that the guard or wanted_error reads
  bits: 32              # of each weight sent: 32, or 2 to 8
  update_bits: null     # of what gateways send back, if fewer will do

  # The loop ends at the first of these.
  wanted_error: null
  min_change: 0.01
  rounds: 12
