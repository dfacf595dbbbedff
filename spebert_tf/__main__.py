from spebert_tf.cli.main import main

main()
