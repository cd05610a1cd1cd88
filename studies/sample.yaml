# Synthetic datasets with planted flaws, as `earthmark sample` writes them.
name: sample
synthetic: true
datasets:
  Reanalysis:   {role: reference, path: ../build/sample/Reanalysis}
  Reanalysis-B: {role: reference, path: ../build/sample/Reanalysis-B}
  Rain:         {role: reference, path: ../build/sample/Rain}
  Aster:        {role: model, path: ../build/sample/Aster, family: aster}
  Aster-HR:     {role: model, path: ../build/sample/Aster-HR, family: aster}
  Birch:        {role: model, path: ../build/sample/Birch}
  Cedar:        {role: model, path: ../build/sample/Cedar}
fingerprint:
  train: 2001-2002
  test: 2005
  epochs: 3
