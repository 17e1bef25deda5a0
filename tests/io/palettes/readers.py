"""A reader with the profile of a set of images, without the cost of building a cohort."""

from thermocnn.cohort.entries import Entry, Listing
from thermocnn.cohort.sources.image_profiling import profile_images
from thermocnn.io.reader import Reader

from ..writers import save_image


def create_cohort_reader(directory, images, palette="auto", **settings):
    """Save one image per patient. Return the reader, restored from JSON as in a stored run, and the paths."""
    paths = [save_image(directory / f"{index}.png", image) for index, image in enumerate(images)]
    reader = Reader(palette=palette, **settings)
    profile = profile_images(Listing([Entry(path.name, path.stem, "", (path,)) for path in paths]), reader)
    return Reader.model_validate_json(reader.replace(survey=profile).model_dump_json()), paths
