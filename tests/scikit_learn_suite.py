"""Run scikit-learn's installed forest tests on distrf. docs/estimators.md says which fail."""

import sys

import pytest
import sklearn.ensemble

import distrf

if __name__ == "__main__":
    for family in ("RandomForest", "ExtraTrees"):
        for name in (f"{family}Classifier", f"{family}Regressor"):
            setattr(sklearn.ensemble, name, getattr(distrf, name))
    suite = ["--pyargs", "sklearn.ensemble.tests.test_forest"]
    sys.exit(pytest.main(["--quiet", "--tb=no", "--disable-warnings", *suite, *sys.argv[1:]]))
