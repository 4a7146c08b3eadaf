"""Put the default pretrained models into the hub's cache, for use where there is no network."""

from unidist.labelspace.settings import UnifyConfig
from unidist.models.embedders import model_folder

if __name__ == "__main__":
    defaults = UnifyConfig()
    for model in (defaults.image_model, defaults.text_model):
        print(model_folder(str(model)))
