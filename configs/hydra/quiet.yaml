# Sweeps write only their jobs' own folders under `output`, with no logs or config dumps beside them.
output_subdir: null
sweep:
  subdir: .
job_logging:
  root:
    handlers: [console]
  handlers:
    file:
      filename: unused.log # the default would read the output's name as an interpolation
      delay: true
