# Your own captures or tables. Every label that they have is used.
name: files
named_share: 1.0
