name: tfwave
display_name: tfwave
categories: [Image Processing]
contributions:
  commands:
    - id: tfwave.denoise
      title: Denoise an image layer
      python_name: tfwave.napari_plugin.widget:DenoiseWidget
  widgets:
    - command: tfwave.denoise
      display_name: Denoise
