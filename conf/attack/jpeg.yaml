# A control: saving as JPEG.
name: jpeg
quality: 75
