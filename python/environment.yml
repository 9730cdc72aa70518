# What `tools/test python` builds against and tests with. The compiler and libcsv are the system's.
channels: [conda-forge]
dependencies:
  - python=3.12
  - pip
  - pybind11
  - scikit-build-core
  # The library's dependencies, in their current versions.
  - bzip2
  - cli11
  - eigen
  - fmt
  - graphviz
  - icu
  - isa-l
  - libarchive
  - libhwy
  - liblzma-devel
  - libparquet
  - nlohmann_json
  - onednn
  - openmpi
  - pkg-config
  - tbb-devel
  - xxhash
  - zlib
  - zstd
  # The package's, and those of its tests.
  - mypy
  - numpy
  - onnx
  - onnxruntime
  - pandas
  - polars
  - pyarrow
  - pytest
  - scikit-learn
  - scipy
