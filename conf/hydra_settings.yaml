hydra:
  run:
    dir: ${paths.logs}/${name}/${new_folder:${paths.logs},${name}}  # <date>-<time>-<suffix>
  sweep:
    dir: ${paths.logs}/sweeps/${new_folder:${paths.logs},sweeps}
  output_subdir: null  # Hydra would write .hydra/ before the folder is known to be free
  callbacks:
    folder:  # hands a sweep over to losslab.sweeps, which opens its folder
      _target_: losslab.training.hydra_main.DetectSweep
  help:
    template: |
      usage: ${program:} train [experiment=NAME] [GROUP=OPTION...] [KEY=VALUE...]

        -m                a sweep, as in: -m optimizer.lr=0.01,0.001 seed=0,1,2
        --cfg job         print the config, with every key, and stop
        --repeat RUN      train again with that run's config and code
        --config-dir DIR  also look for configs in DIR

      Experiments:
      ${experiments:}

      Groups:
      $APP_CONFIG_GROUPS
