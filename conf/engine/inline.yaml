name: inline
address: null
