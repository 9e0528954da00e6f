"""Install a trained network as a preset's weights: python scripts/install_weights.py PRESET RUN_OR_FILE"""

import argparse

from tfwave.models import as_network, load_model
from tfwave.models.weights import save_weights
from tfwave.presets import PRESETS

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("preset", choices=PRESETS)
    parser.add_argument("trained", help="a training run's directory, or a .keras file")
    options = parser.parse_args()
    network = load_model(options.preset)
    # Keras rejects the weights of another architecture here, before anything is written.
    network.set_weights(as_network(load_model(options.trained)).get_weights())
    save_weights(network, PRESETS[options.preset].weights)
