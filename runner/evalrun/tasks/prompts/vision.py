"""Whether a model can be shown images, and by which chat template."""

from evalrun.core.errors import InvalidInput
from evalrun.models import chat_template, sources
from evalrun.models.chat_template import ChatTemplate
from evalrun.models.pinning import PinnedModel
from evalrun.storage import Storage

_PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")
WITHOUT_IMAGES = 'To ask without them, set dataset.derive.images to "[]".'


def seeing(storage: Storage, model: PinnedModel) -> PinnedModel:
    """The model as it is asked about images. Only trying tells whether an endpoint takes them."""
    model = model.in_chat_form()
    if model.weights is None:
        return model
    if model.weights.files.keys().isdisjoint(_PROCESSOR_FILES):
        raise _unable(f"the model has no image processor ({_PROCESSOR_FILES[0]}). Name a vision model")
    if model.template is None:
        raise _unable("they are placed by a chat template, and none is in use. Set model.chatTemplateUri")
    if model.template.shows_images:
        return model
    # Older models keep the processor's template apart from the tokenizer's, which is for text alone.
    tokenizers, processors = (
        chat_template.own_template(sources.read_settings(storage, model.weights, name))
        for name in ("tokenizer_config.json", "chat_template.json")
    )
    other = ChatTemplate(text=processors or "", variables=model.template.variables)
    if model.template.text != tokenizers or not other.shows_images:
        raise _unable("the chat template shows none. Name one that does in model.chatTemplateUri")
    return model.model_copy(update={"template": other})


def _unable(why: str) -> InvalidInput:
    return InvalidInput(f"The rows have images, but {why}. {WITHOUT_IMAGES}", "ImagesUnavailable")
