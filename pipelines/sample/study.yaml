# Synthetic datasets with planted flaws, as `earthmark sample` writes them.
name: sample
synthetic: true
datasets:
  Reanalysis:   {role: reference, path: Reanalysis}
  Reanalysis-B: {role: reference, path: Reanalysis-B}
  Rain:         {role: reference, path: Rain}
  Aster:        {role: model, path: Aster, family: aster}
  Aster-HR:     {role: model, path: Aster-HR, family: aster}
  Birch:        {role: model, path: Birch}
  Cedar:        {role: model, path: Cedar}
fingerprint:
  train: 2001-2002
  test: 2005
  epochs: 3
