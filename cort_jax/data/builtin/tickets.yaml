# Material for builtin:tickets. A model wrote it. Each problem is asked about each product of its split.

train:
  products: [laptop, blender, desk lamp, printer, coffee machine, tablet, vacuum cleaner, toaster, smart watch, speaker]
  problems:
    - My {} will not turn on. What should I do?
    - How do I clean my {}?
    - The {} I ordered has not arrived yet.
    - I want to return the {} I bought last week. How does that work?
    - My new {} makes a strange noise.
    - The {} arrived with a crack in it. Can I get a replacement?
    - How do I set up my new {}?
    - I lost the manual for my {}. Where can I find one?
    - My {} gets very hot when I use it. Is that safe?
    - I was charged twice for one {}.
    - How can I make my {} last longer?
    - The cable of my {} is frayed. How do I fix it?
    - You sent me the wrong {}.

tune:
  products: [kettle, monitor, hair dryer, keyboard]
  problems:
    - My {} smells of burning. What do I do?
    - How do I recycle my old {}?
    - One button on my {} is stuck.
    - Can I take my {} abroad?
    - My {} works only now and then. How can I fix that?
    - I would like to cancel my order for a {}.

eval:
  products: [camera, microwave, router, electric toothbrush, projector]
  problems:
    - I spilled water on my {}. What should I do?
    - How do I reset my {}?
    - A red light keeps blinking on my {}.
    - How should I pack my {} when I move house?
    - My {} switches itself off after a few minutes.
    - I dropped my {} and now it rattles. Can it be repaired?
    - A part was missing from the box of my {}.
    - How do I check whether my {} is still under warranty?
